"""The words in which servers report each kind of failure, and the figures that they state."""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


AUTH = _any_of(
    r"(incorrect|missing|valid)[ _](x-)?api[ _-]?key",
    r"api[ _]key[ _](is )?(not valid|invalid|expired)|authentication_error|permission_error",
)
DENIED = _any_of(
    r"(organi[sz]ation|account)[ _](has been |is |must be )?(disabled|restricted|suspended|verif)",
    r"location is not supported|unsupported_country",
)
WORKSPACE = _any_of(r"anthropic-workspace-id")
QUOTA = _any_of(
    r"insufficient[_ ](user_)?(quota|balance|credit|fund)|spend(ing)?[_ ]limit",
    r"usage_limit|usage limits|billing_(error|hard_limit|not_active)",
    r"credit balance|more credits|out of credits|any credits",
    r"payment[_ ]required|arrearage|exceeded_current_quota|quotaId.{0,40}PerDay",
)
NOT_FOUND = _any_of(
    r"model_not_found|model_decommissioned|not_found_error|DeploymentNotFound|invalid[_ ]model\b",
    r"not a valid model|(unknown|unsupported)[_ ]model|no such model|supported API model names",
    r"\bmodels?\b\W{1,3}(\S{1,100} )?((does |is |was )?not (exist|found)|is no longer)",
    r"\bmodels?\b\W{1,3}(\S{1,100} )?(has been|was|is) (decommissioned|deprecated|retired|shut)",
    r"model is not supported when using Codex|model_not_supported|No models loaded",
)
FILTERED = _any_of(
    r"content[_ ](filter(?!_results?\b)|policy|management policy|moderation)|policy_?violation",
    r"(input|prompt|content|request|message|output)\w? (was|has been) flagged",
    r"violat\w+ (our |the )?(usage|safety|content) (polic|guideline)",
    r"Content Exists Risk|data_inspection_failed|inappropriate content|considered high risk",
    r'unsafe or sensitive|"code": "1301"|PROHIBITED_CONTENT|moderation_blocked',
    r"(cyber|bio)_policy|for safety reasons|by (our|the) safety system|new_sensitive",
    r"guardrail|censorship|prompt injection",
)
OUT_OF_ORDER = _any_of(r"temporarily|unavailable|timed out")  # The filter itself may be.
NO_TOOLS = _any_of(
    r"(not|n't) support (tool|function)(s\b|[ _-]?(call|use))|that support tool use",
    r"(?<![\w.])(?<!parallel )(tools?|function)([ _]?(calling|calls?|use))?\W{1,3}"
    r"(is |are )?(not (supported|enabled)|unsupported)",
    r"(unsupported|unknown|unrecognized) (parameter|field|request arguments? supplied)s?"
    r"\W{1,4}tools(?![\w.\[])",
    r'tool choice requires|tools param requires|"loc": \["body", "tools"\]',
)
NEEDS_RESPONSES = _any_of(r"use /v1/responses|only supported in v1/responses|use the Responses API")
BAD_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|MALFORMED_FUNCTION_CALL",
    r"(error parsing|failed to parse) tool call",
)
ALTERNATION = _any_of(r"roles must alternate|Unexpected role 'user' after role 'tool'")
NO_SYSTEM = _any_of(
    r"system role (is )?not supported|Developer instruction is not enabled",
    r"does not support 'system'",
)
CROWDED = _any_of(r"Context size has been exceeded")
OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size|request_too_large|too_many_prompt_tokens",
    r"(prompt|input|messages) (is |are )?too long|Prompt exceeds max length",
    r"exceed(s|ed)? (the |this )?(model's )?(available |max |maximum )?context",
    r"maximum (context|prompt) length|Trying to keep the first",
    r"(longer|greater) than the (model's )?context length|Prompt sequence length is greater than",
    r"input token count.{0,20} exceeds|prompt token count of \d+ exceeds",
    r"context[ _](window|length)[ _](is |was )?exceed|exceeded model token limit",
    r"reduce the length of the messages|Range of input length",
    r"tokens \+ `max_new_tokens`|too many tokens(?!, please wait)|context window limit",
)
REASONING = _any_of(
    r"bound to a different conversation|invalid.{0,12}signature|signature.{0,30}(invalid|required)",
    r"invalid_encrypted_content|thinking.{0,40}cannot be modified|block_binding",
    r"corrupted thought signature|could not decrypt",
)
COMPACTION = _any_of(r"context_management|compact_threshold")
IMAGE = _any_of(r"(?<![a-z-])(images?|vision)(?![a-z-])|multi-?modal")
OUTPUT_FIELD = _any_of(r"max_?(completion_?|output_?)?tokens")
TOO_LARGE = _any_of(r"too large|maximum|at most|less than or equal|range|exceed")
UNSUPPORTED = _any_of(
    r"unsupported|unknown|unrecognized|unexpected|extra_forbidden|extra inputs",
    r"not (support|permitted|allowed)",
)
TRANSIENT = _any_of(r"overloaded|rate_limit|server_error|api_error|timeout|unavailable")

# Each of these captures a number of tokens.
WINDOW = _any_of(
    r"> (\d+) maximum",
    r"maximum (?:context|prompt) length (?:is|of) (\d+)",
    r"model with (\d+) maximum context",
    r'"n_ctx": (\d+)',
    r"context length (?:of only |\()(\d+)",
    r"tokens allowed \(?(\d+)",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"exceeds the limit of (\d+)",
    r"sequence length is greater than (\d+)",
    r"model token limit: (\d+)",
    r"while limit is (\d+)",
    r"`max_new_tokens` must be <= (\d+)",
    r"prompt cannot exceed (\d+)",
    r"context window limit \((\d+)",
    r"input length should be \[1, (\d+)\]",
)
PROMPT = _any_of(
    r"too long: (\d+) tokens",
    r'"n_prompt_tokens": (\d+)',
    r"(?<!at least )\b(\d+) (?:in the messages|of text input|input tokens)",
    r"messages resulted in (\d+)",
    r"input token count \((\d+)",
    r"context limit: (\d+) \+",
    r"Prompt contains (\d+)",
    r"Given: (\d+) `inputs`",
)
MAX_OUTPUT = _any_of(
    r"tokens: \d+ > (\d+)", r"at most (\d+)", r"\[1, (\d+)\]", r"or equal to `?(\d+)"
)
OUTPUT_PER_MINUTE = _any_of(r"of (\d+) output tokens per minute")
AFFORDABLE = _any_of(r"can only afford (\d+)")

# A plan's allowance for one minute, and how much of it the request would take.
PER_MINUTE = re.compile(
    r"(?P<output>output )?tokens per min[^:]{0,20}: Limit:? (?P<limit>\d+),"
    r"(?: Used:? \d+,)? Requested:? ~?(?P<requested>\d+)",
    re.IGNORECASE,
)
# A wait such as `7.5s`, `1m20s` or `30 seconds`, and one part of it.
WAIT = re.compile(
    r'(?:"retryDelay": "|(?:try again|retry) (?:in|after) )((?:[\d.]{1,20} ?[a-z]{1,12}){1,3})',
    re.IGNORECASE,
)
WAIT_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)", re.IGNORECASE)
# The tool whose schema is refused, by its name or its place in the list.
BAD_SCHEMA = _any_of(
    r"schema for (?:function|tool) '?([\w-]+)",
    r"function_declarations\[(\d+)\]",
    r"\btools[.\[](\d+)\]?\.(?!function_declarations)",
)
