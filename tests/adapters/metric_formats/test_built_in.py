"""The built-in mappings, on pages written from each server's source or manual."""

import pytest
from msgspec import to_builtins

from setpoint_adapters.metric_formats.built_in import candidate_mappings
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.pages import PageTranslator
from setpoint_adapters.metric_formats.prometheus import read_page
from setpoint_adapters.metric_formats.translator import LatencyLimits, Origin
from setpoint_schemas import Refused

SGLANG = """
    sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority=""} 5
    sglang:num_running_reqs{dp_rank="0",pp_rank="0",priority="1"} 4
    sglang:num_running_reqs{dp_rank="0",pp_rank="1",priority=""} 5
    sglang:num_running_reqs{dp_rank="1",pp_rank="0",priority=""} 3
    sglang:num_queue_reqs{dp_rank="0"} 2
    sglang:num_requests_total{is_streaming="true"} 60
    sglang:num_requests_total{is_streaming="false"} 30
    sglang:num_aborted_requests_total 10
    sglang:generation_tokens_total 700
    sglang:token_usage{dp_rank="0"} 0.75
    sglang:token_usage{dp_rank="1"} 0.25"""
LOAD = {"ongoing": 8, "queued": 2}
SERVED = LOAD | {"requests": 110, "finished": 100}
CACHE = {"gauges": {"kv_cache": 0.5}}
PAGES = {
    "vLLM, with a prefix cache": (
        """vllm:num_requests_running 8
        vllm:num_requests_waiting 2
        vllm:prompt_tokens_total 1000
        vllm:prompt_tokens_by_source_total{source="local_compute"} 300
        vllm:prompt_tokens_by_source_total{source="local_cache_hit"} 700""",
        LOAD | {"prompt_tokens": 300},
    ),
    "SGLang, with ranks and priorities": (SGLANG, SERVED | CACHE | {"output_tokens": 700}),
    "SGLang, with underscores": (SGLANG.replace(":", "_"), SERVED | CACHE | {"output_tokens": 700}),
    "TGI": (
        """tgi_batch_current_size 8
        tgi_queue_size 2
        tgi_request_count 220
        tgi_request_success 95
        tgi_request_failure{err="overloaded"} 5
        tgi_request_input_length_sum 300
        tgi_request_generated_tokens_sum 700""",
        SERVED | {"prompt_tokens": 300, "output_tokens": 700},
    ),
    "trtllm-serve": (
        """trtllm_num_requests_running 8
        trtllm_num_requests_waiting 2
        trtllm_request_success_total{finished_reason="stop"} 100
        trtllm_time_to_first_token_seconds_count 100
        trtllm_time_to_first_token_seconds_sum 25
        trtllm_kv_cache_utilization 0.5""",
        SERVED | CACHE | {"started": 100, "ttft_seconds": 25},
    ),
    "Triton, with an ensemble": (
        """nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="scheduled"} 8
        nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="max"} 64
        nv_trt_llm_request_metrics{model="tensorrt_llm",request_type="waiting"} 1
        nv_inference_pending_request_count{model="tensorrt_llm"} 1
        nv_inference_request_success{model="tensorrt_llm"} 100
        nv_inference_request_success{model="ensemble"} 100
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used"} 512
        nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"} 0.5""",
        SERVED | CACHE,
    ),
}


def figures(page, name="auto", **configured):
    mappings = candidate_mappings(name, configured)
    samples = read_page(page.encode(), frozenset().union(*(each.names for each in mappings)))
    metric = to_builtins(PageTranslator(Origin("a", "d", "s"), mappings).read(samples, 1, LatencyLimits(2)))
    return {key: metric[key] for key in metric.keys() - {"type", "ts", "app", "deployment", "source", "kind"}}


@pytest.mark.parametrize(("page", "expected"), PAGES.values(), ids=PAGES)
def test_an_engine_is_told_from_its_page(page, expected):
    assert figures(page) == expected


def test_a_page_of_no_known_engine_is_refused():
    with pytest.raises(Refused, match="an engine that Setpoint knows"):
        figures("python_gc_collections_total 7")


def test_a_users_mapping_replaces_the_built_in_one_of_its_name():
    assert figures("mine 3", vllm=MetricMapping(queued="mine")) == {"queued": 3}


def test_envoy_counts_the_requests_that_found_no_server():
    page = """envoy_cluster_upstream_rq_active 0
    envoy_cluster_upstream_rq_pending_active 0
    envoy_cluster_upstream_rq_total 10
    envoy_cluster_upstream_cx_none_healthy 3"""
    assert figures(page, "envoy") == {"ongoing": 0, "queued": 0, "requests": 13}


def test_an_endpoint_picker_is_idle_before_its_first_request_and_counts_each_under_one_name():
    started = 'inference_extension_info{commit="c"} 1\n'
    assert figures(started, "inference-gateway") == {"ongoing": 0, "queued": 0, "requests": 0}
    page = """llm_d_epp_request_total 10
    inference_objective_request_total 10
    llm_d_epp_request_error_total{error_code="ServiceUnavailable"} 3
    llm_d_epp_request_error_total{error_code="ModelServerError"} 5
    llm_d_epp_flow_control_queue_size 2"""
    assert figures(started + page, "inference-gateway") == {"ongoing": 0, "queued": 2, "requests": 13}
    with pytest.raises(Refused, match="found no"):
        figures("", "inference-gateway")
