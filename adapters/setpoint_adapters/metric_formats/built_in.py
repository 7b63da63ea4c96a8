"""The mappings that Setpoint comes with, for serving engines and for gateways."""

from collections.abc import Mapping

from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown

AUTO = "auto"

VLLM = MetricMapping(
    ongoing="vllm:num_requests_running",
    queued="vllm:num_requests_waiting",
    completed="vllm:request_success_total | vllm:request_success",
    refused="vllm:admission_rejections_total",
    wait="vllm:request_queue_time_seconds",
    ttft="vllm:time_to_first_token_seconds",
    tpot="vllm:request_time_per_output_token_seconds",
    # Tokens from a cache cost no work. Only newer versions tell them apart.
    prompt_tokens="vllm:prompt_tokens_by_source_total | vllm:prompt_tokens_total"
    '{source!="local_cache_hit", source!="external_kv_transfer"}',
    output_tokens="vllm:generation_tokens_total",
    itl_seconds="vllm:inter_token_latency_seconds_sum | vllm:time_per_output_token_seconds_sum",
    gauges={"kv_cache": "avg(vllm:kv_cache_usage_perc | vllm:gpu_cache_usage_perc)"},
)


def _sglang(name: str) -> str:
    return f"sglang:{name} | sglang_{name}"


# Only data-parallel ranks hold different requests. Other ranks, and the series for each priority, repeat them.
SGLANG = MetricMapping(
    ongoing=f"max by (dp_rank) ({_sglang('num_running_reqs')})",
    queued=f"max by (dp_rank) ({_sglang('num_queue_reqs')})",
    completed=f"{_sglang('num_requests_total')} + {_sglang('num_aborted_requests_total')}",
    wait=_sglang("queue_time_seconds"),
    ttft=_sglang("time_to_first_token_seconds"),
    tpot=_sglang("request_time_per_output_token_seconds"),
    prompt_tokens=_sglang("prompt_tokens_total"),
    output_tokens=_sglang("generation_tokens_total"),
    itl_seconds=_sglang("inter_token_latency_seconds_sum"),
    gauges={"kv_cache": f"avg({_sglang('token_usage')})"},
)

TGI = MetricMapping(
    ongoing="tgi_batch_current_size",
    queued="tgi_queue_size",
    completed="tgi_request_success + tgi_request_failure",  # `tgi_request_count` counts a chat request twice.
    wait="tgi_request_queue_duration",
    tpot="tgi_request_mean_time_per_token_duration",
    prompt_tokens="tgi_request_input_length_sum",
    output_tokens="tgi_request_generated_tokens_sum",
)

TRTLLM = MetricMapping(
    ongoing="trtllm_num_requests_running",
    queued="trtllm_num_requests_waiting",
    completed="trtllm_request_success_total",
    wait="trtllm_request_queue_time_seconds",
    ttft="trtllm_time_to_first_token_seconds",
    tpot="trtllm_time_per_output_token_seconds",
    prompt_tokens="trtllm_prompt_tokens_total",
    output_tokens="trtllm_generation_tokens_total",
    gauges={"kv_cache": "avg(trtllm_kv_cache_utilization)"},
)

# An ensemble counts a request once for each of its models, so only the model that runs the engine is read.
TRITON = MetricMapping(
    ongoing='nv_trt_llm_request_metrics{request_type="scheduled"}',
    queued='nv_trt_llm_request_metrics{request_type="waiting"}'
    ' + nv_inference_pending_request_count{model="tensorrt_llm"}',
    completed='nv_inference_request_success{model="tensorrt_llm"} + nv_inference_request_failure{model="tensorrt_llm"}',
    prompt_tokens="nv_llm_input_token_len_sum",
    output_tokens="nv_llm_output_token_len_sum",
    gauges={"kv_cache": 'avg(nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"})'},
)

LLAMACPP = MetricMapping(
    ongoing="llamacpp:requests_processing",
    queued="llamacpp:requests_deferred",
    prompt_tokens="llamacpp:prompt_tokens_total",
    output_tokens="llamacpp:tokens_predicted_total",
    itl_seconds="llamacpp:tokens_predicted_seconds_total",
    gauges={"kv_cache": "avg(llamacpp:kv_cache_usage_ratio)"},
)

# `upstream_rq_total` counts only what reaches a server, so at zero replicas every request is among the refused.
ENVOY = MetricMapping(
    kind="gateway",
    ongoing="envoy_cluster_upstream_rq_active",
    queued="envoy_cluster_upstream_rq_pending_active",
    requests="envoy_cluster_upstream_rq_total",
    refused="envoy_cluster_upstream_cx_none_healthy + envoy_cluster_upstream_rq_pending_failure_eject"
    " + envoy_cluster_upstream_rq_pending_overflow + envoy_cluster_upstream_rq_active_overflow",
)

# The endpoint picker of the Gateway API inference extension has had three prefixes. It makes a series on first use,
# and counts a request only once it has found it a Pod.
INFERENCE_GATEWAY = MetricMapping(
    kind="gateway",
    marker="llm_d_epp_info | inference_extension_info",
    ongoing="llm_d_epp_request_running | inference_objective_running_requests | inference_model_running_requests",
    queued="llm_d_epp_flow_control_queue_size | inference_extension_flow_control_queue_size",
    requests="llm_d_epp_request_total | inference_objective_request_total | inference_model_request_total",
    refused="llm_d_epp_request_error_total | inference_objective_request_error_total"
    ' | inference_model_request_error_total{error_code!="ModelServerError", error_code!="BadRequest"}',
)

ENGINES = {"vllm": VLLM, "sglang": SGLANG, "tgi": TGI, "trtllm": TRTLLM, "triton": TRITON, "llamacpp": LLAMACPP}
GATEWAYS = {"envoy": ENVOY, "inference-gateway": INFERENCE_GATEWAY}


def find_mapping(name: str, configured: Mapping[str, MetricMapping]) -> MetricMapping:
    known = {**ENGINES, **GATEWAYS, **configured}
    if name not in known:
        raise Refused(f"unknown mapping {shown(name)}; {suggest(name, known)}")
    return known[name]


def candidate_mappings(name: str, configured: Mapping[str, MetricMapping]) -> list[MetricMapping]:
    """The mappings that a page may follow. For `auto`, they are those of all the engines."""
    names = ENGINES if name == AUTO and AUTO not in configured else [name]
    return [find_mapping(each, configured) for each in names]
