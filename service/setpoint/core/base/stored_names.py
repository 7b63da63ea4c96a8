"""The name under which each attribute is stored, wherever that differs from the attribute's own.

Stored names are part of a released format and never change. To rename an attribute, map its new name to its stored
name here, and pass the table to its struct as `rename=`. `tests/formats` fails if a stored name is lost.
"""

# core/base
LATEST_REPORT = {"received_at": "heard_at"}
INVENTORY_TRACKER = {"received_at": "heard_at"}
OBSERVE_ERROR = {"condition": "trouble"}

# core/metrics
COUNTER_RATE = {"received_at": "heard_at"}
SOURCE = {"received_at": "heard_at"}
METRIC_SOURCES = {"by_name": "sources", "received_at": "heard_at", "gateway_received_at": "gateway_heard_at"}
MEASURE = {"reported": "seen", "imputed": "assumed"}

# core/policies
ERROR_BUDGET = {"margin_gain": "caution", "recent_increase": "alarm"}
FORECAST = {"trend_model": "rise", "error_model": "spread", "pending": "guesses"}
PENDING_FORECAST = {"error_features": "omens"}
STARTUP = {"scale_ups": "orders", "requested_at": "ordered_at"}

# core/target
RECOMMENDER = {"ran_at": "advised_at", "recommendation": "advice", "missing_signal_since": "blind_since"}
TARGET_RESOLVER = {"recommender": "advisor"}

# core/controllers
COUNT_CONTROLLER = {"observed": "seen", "target": "ordered", "sent_at": "ordered_at"}
REPLICA_CONTROLLER = {
    "replica_set": "books",
    "inventories": "roll_call",
    "requested_target": "filled",
    "reconciled_generation": "steered",
    "needs_renumbering": "untidy",
    "unreported": "strangers",
}
REPLICA_SET_STATE = {"index": "roster"}
REPLICA_INDEX = {"generation": "edition"}
REPLICA = {"commanded_at": "asked_at"}
VERSIONS = {"health": "records"}
PLACEMENT_REQUESTS = {
    "pages_with_space": "roomy",
    "dirty_pages": "changed",
    "unanswered_pages": "unanswered",
    "orphaned_pages": "strays",
}
CLAIM_PAGE = {"requirements": "want", "claims": "held", "answer_seq": "heard_seq"}
CONFIG_SYNC = {"condition": "trouble"}

# core/pools
POOL = {
    "placements": "tenants",
    "backoff": "failures",
    "schedule_at": "plan_at",
    "inventories": "roll_call",
    "observe_error": "sight",
}
CONSOLIDATION = {"notified": "announced"}
INSTANCE = {"replicas": "tenants"}
INSTANCE_REGISTRY = {"in_flight": "on_order", "ended_in_use": "unsettled"}
NODE_TYPE_BACKOFF = {"failures": "strikes", "failed_at": "struck_at", "reclaimed_until": "shunned_until"}
LAUNCH_BACKOFF = {"by_type": "backoffs"}
REQUESTED = {"received_at": "heard_at"}
DEMANDS = {"decreased": "fell"}
PLACEMENT_PAGE = {"received_at": "heard_at", "group": "kind", "answered_at": "told_at"}
PLACEMENT = {"instance_ids": "seats"}
PLACEMENTS = {"by_key": "all", "unreported": "strangers", "dirty_pages": "untold"}

# core/apps
APP = {"custom_callers": "consultations"}
DEPLOYMENT = {
    "resolver": "goal",
    "controller": "control",
    "sources": "signals",
    "history": "trend",
    "wake_on_metric": "dozing",
    "observe_error": "sight",
}

# core/engine
OWNER = {
    "state": "subject",
    "applied_at": "ordered_at",
    "unpublished_causes": "unannounced",
    "deduplicator": "ledger",
    "clock": "pace",
}
