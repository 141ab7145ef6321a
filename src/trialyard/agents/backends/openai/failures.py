"""What a provider's refusal or failure means. Each says the same few things in words and statuses of its own."""

import json
import re
from collections.abc import Mapping
from typing import Any

from trialyard.agents.backends.base import Kind, RequestError
from trialyard.agents.backends.outages import LONGEST_BACK_OFF, as_detail, retry_after

_TOO_LONG = re.compile(
    r"(?i)context.{0,20}(length|size|window)|too many tokens|(prompt|input) is too long|maximum prompt length"
    r"|token count.{0,40}exceeds|context limit|max_model_len"
)
_OVER_RATE = re.compile(r"(?i)request too large")  # it alone is over the account's tokens a minute
_SPENT = re.compile(r"(?i)per[ _-]?day|limit: 0\b|billing_not_active|insufficient.balance")
_BAD_SAMPLE = re.compile(r"failed_generation|tool_use_failed|json_validate_failed|output_parse_failed")
_ABOUT_FORM = re.compile(r"(?i)tool|function|response_format|json_schema|structured output")
_FILTERED = re.compile(
    r"(?i)content_filter|content[ _](management[ _])?policy|was flagged|invalid_prompt|data_inspection_failed"
    r"|content exists risk"
)
_NO_MODEL = re.compile(r"(?i)model_not_found|(invalid|unknown|no such) model|model.{0,80}(not found|not exist)")
_NO_ENDPOINT = re.compile(r"(?i)no endpoints found that (support|can handle)")
_UNSUPPORTED = re.compile(r"(?i)unsupported|not support|not allowed|not permitted|invalid|unknown|unrecognized")
_FILTERED_FINISH = re.compile(r"(?i)content_filter|safety|sensitive|recitation|prohibited")
_FAILED_FINISH = re.compile(r"(?i)error|abort|insufficient|cancel|time_?out")


def mentions(error: RequestError, field: str) -> bool:
    return error.kind is Kind.REFUSED and bool(re.search(rf"\b{re.escape(field)}\b", json.dumps(error.body)))


def blames(error: RequestError, field: str) -> bool:
    """Returns whether a refusal is about a field. To mention it is not enough: some servers quote the request."""
    param, words = _complaint(error)
    is_named = _UNSUPPORTED.search(words) and re.search(rf"\b{re.escape(field)}\b", words)
    return error.kind is Kind.REFUSED and bool(param == field or is_named)


def blames_form(error: RequestError) -> bool:
    """Returns whether a refusal is about tools or a schema, without which the user's options may be taken."""
    return bool(_ABOUT_FORM.search(_complaint(error)[1]))


def blames_cap(error: RequestError, cap: int) -> bool:
    """Returns whether the cap on the reply is among the reasons that a request is too long."""
    words = _complaint(error)[1].replace(",", "")
    limits = [int(limit) for limit in re.findall(r"(?i)(?:limit|length is):? (\d{1,12})", words)]
    return bool(re.search(rf"max_\w*tokens|\b{cap}\b", words)) or any(limit <= cap for limit in limits)


def _complaint(error: RequestError) -> tuple[Any, str]:
    """Returns the field that a refusal names, and its first words."""
    table = _error_in(error.body) or error.body
    param, message = (table.get("param"), table.get("message")) if isinstance(table, dict) else (None, table)
    return param, re.split(r"[{\n]", message)[0] if isinstance(message, str) else ""


def failure_in(status: int, headers: Mapping[str, str], body: Any, who: str) -> RequestError | None:
    """`body` is its JSON, or else its text. A 200 can hold a failure too."""
    wait, choice = retry_after(headers) or _retry_delay(body), _first_choice(body)
    if status < 300 and choice:
        finish_reason, error = str(choice.get("finish_reason")), _error_in(choice) or _error_in(body)
        if not (error or _FILTERED_FINISH.search(finish_reason) or _FAILED_FINISH.search(finish_reason)):
            return None
        kind = Kind.FILTERED if _FILTERED_FINISH.search(finish_reason) else _kind_of(400, _text(error), waits=False)
        detail = f"{who} ended its reply with '{finish_reason}'" + (f": {_brief(error)}" if error else "")
        return RequestError(detail, kind if kind in (Kind.FILTERED, Kind.TOO_LONG) else Kind.OUTAGE, wait, error)
    if status < 300:
        if not (error := _error_in(body)):
            return None
        status = _status_in(error)
    waits = ("retry-after" in headers or "retry-after-ms" in headers) and wait <= LONGEST_BACK_OFF
    kind = _kind_of(status, _text(body), waits=waits)
    return RequestError(f"{who} answered {status}: {_brief(body)}", kind, wait, body)


def _kind_of(status: int, text: str, *, waits: bool) -> Kind:
    if status in (400, 422) and _BAD_SAMPLE.search(text):  # Groq checks the model's output, which this quotes
        return Kind.SERVER_ERROR
    if status == 429 and _OVER_RATE.search(text):
        return Kind.TOO_LONG
    if status in (400, 403, 422, 451) and _FILTERED.search(text):
        return Kind.FILTERED
    if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(text)):
        return Kind.TOO_LONG
    if "insufficient_quota" in text or (status == 429 and not waits and _SPENT.search(text)):
        return Kind.PERMANENT
    # OpenRouter's 402 with Retry-After is a budget for the requests in flight.
    if status in (408, 409, 425, 429) or (status == 402 and waits):
        return Kind.OUTAGE
    if status >= 500:
        return Kind.SERVER_ERROR if status in (500, 501) else Kind.OUTAGE
    if _NO_ENDPOINT.search(text) or (status in (400, 422) and not _NO_MODEL.search(text)):
        return Kind.REFUSED
    return Kind.PERMANENT


def _retry_delay(body: Any) -> float:
    """Reads the wait that Gemini asks for, in a google.rpc.RetryInfo."""
    found = re.search(r'"retryDelay": "(\d{1,9}(?:\.\d+)?)s"', _text(_error_in(body)))
    return float(found[1]) if found else 0.0


def _first_choice(body: Any) -> dict[str, Any] | None:
    choices = body.get("choices") if isinstance(body, dict) else None
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else None


def _error_in(body: Any) -> Any:
    table = body[0] if isinstance(body, list) and body else body  # Gemini sends a list
    return table.get("error") if isinstance(table, dict) else None


def _status_in(error: Any) -> int:
    code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return 400 if any(known.search(_text(error)) for known in (_FILTERED, _TOO_LONG, _NO_MODEL)) else 502


def _text(body: Any) -> str:
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


def _brief(body: Any) -> str:
    return as_detail(_text(body))
