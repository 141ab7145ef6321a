"""Tells what a provider's refusal or failure means. All say the same few things, each in its own words and statuses."""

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
_OVER_RATE = re.compile(r"(?i)request too large")  # this request alone is over the account's tokens a minute
_SPENT = re.compile(r"(?i)per[ _-]?day|limit: 0\b|billing_not_active|insufficient.balance")
_BAD_SAMPLE = re.compile(r"failed_generation|tool_use_failed|json_validate_failed|output_parse_failed")
# llama-server says these with the status 500.
_BAD_REQUEST = re.compile(r"Failed to parse (messages|tools|tool call arguments)\b|\w+ input is not supported")
_ABOUT_FORM = re.compile(r"(?i)tool|function|response_format|json_schema|structured output")
_FILTERED = re.compile(
    r"(?i)content_filter|content[ _](management[ _])?policy|was flagged|invalid_prompt|data_inspection_failed"
    r"|content exists risk|content filtering policy|(bio|cyber)_policy|misalignment_policy"
)
_NO_MODEL = re.compile(r"(?i)model_not_found|(invalid|unknown|no such) model|model.{0,80}(not found|not exist)")
_NO_ENDPOINT = re.compile(r"(?i)no endpoints found that (support|can handle)")
_UNSUPPORTED = re.compile(
    r"(?i)unsupported|not support|not allowed|not permitted|deprecated|invalid|unknown|unrecognized"
)
_ACCOUNT_CODE = re.compile(
    r"insufficient_quota|credit_balance_exhausted|\w*(spend|usage|hard)_limit_(reached|exceeded)|organization_on_hold"
)
# Anthropic says these with the status 400. A message with a colon may be quoting a field of the request.
_ACCOUNT_WORDS = re.compile(
    r"(Your credit balance is too low|You have reached your specified|This organization has been disabled)(?!.*: )"
)
_REASONING = re.compile(
    r"(?i)signature.{0,20}thinking|thinking.{0,60}cannot be modified|encrypted.content.{0,200}(verified|decrypted)"
    r"|'reasoning'.{0,60}\bitem"
)
_CHANGED_HISTORY = re.compile(r"(?i)bound to a different conversation|prefix_mismatch")
_MOST_OUTPUT = re.compile(r"> (\d{1,12}),? which is the maximum")
_CONTEXT_SIZE = re.compile(r"(?i)(?:context length is |max_model_len\D{1,20})(\d{1,12})")
_LEAST_CAP = 512  # with less room than this, it is the prompt that is too long
_FILTERED_FINISH = re.compile(r"(?i)content_filter|safety|sensitive|recitation|prohibited")
_FAILED_FINISH = re.compile(r"(?i)error|abort|insufficient|cancel|time_?out")


def mentions(error: RequestError, field: str) -> bool:
    """Returns whether an error is a refusal that has a field's name anywhere in it."""
    return error.kind is Kind.REFUSED and bool(re.search(rf"\b{re.escape(field)}\b", json.dumps(error.body)))


def blames(error: RequestError, field: str) -> bool:
    """Returns whether a refusal is about a field. To mention it is not enough: some servers quote the request."""
    param, words = _complaint(error)
    is_named = _UNSUPPORTED.search(words) and re.search(rf"\b{re.escape(field)}\b", words)
    return error.kind is Kind.REFUSED and bool(param == field or is_named)


def may_be_quoted_as_bad_sample(request: str) -> bool:
    """Returns whether a refusal that quotes this request would read as one of the model's own output."""
    return bool(_BAD_SAMPLE.search(request))


def blames_request(error: RequestError) -> bool:
    """Returns whether a server error says that the request cannot be read, so that no further try can succeed."""
    return error.kind is Kind.SERVER_ERROR and bool(_BAD_REQUEST.match(_complaint(error)[1]))


def blames_form(error: RequestError) -> bool:
    """Returns whether a refusal is about tools or a schema, without which the user's options may be accepted."""
    return bool(_ABOUT_FORM.search(_complaint(error)[1]))


def blames_cap(error: RequestError, cap: int) -> bool:
    """Returns whether the cap on the reply is among the reasons that a request is too long."""
    words = _complaint(error)[1].replace(",", "")
    limits = [int(limit) for limit in re.findall(r"(?i)(?:limit|length is):? (\d{1,12})", words)]
    return bool(re.search(rf"max_\w*tokens|\b{cap}\b", words)) or any(limit <= cap for limit in limits)


def lower_cap(error: RequestError, cap: int) -> tuple[int, bool] | None:
    """Returns a token cap to try in place of one that an error quotes as too high, and whether any prompt needs that.

    Returns None if the error is about something else, or if there is no cap.
    """
    words = re.sub(r"(?<=\d),(?=\d{3})", "", _complaint(error)[1])
    if not (cap and error.kind in (Kind.REFUSED, Kind.TOO_LONG) and re.search(rf"\b{cap}\b", words)):
        return None
    if (most := _MOST_OUTPUT.search(words)) and 0 < int(most[1]) < cap:
        return int(most[1]), True
    if (context := _CONTEXT_SIZE.search(words)) and 1 < int(context[1]) <= cap:
        return int(context[1]) // 2, True
    return (cap // 2, False) if cap // 2 >= _LEAST_CAP else None


def blames_reasoning(error: RequestError) -> bool:
    """Returns whether a refusal is about reasoning that was sent back."""
    return error.kind is Kind.REFUSED and bool(_REASONING.search(_complaint(error)[1]))


def is_about_changed_history(error: RequestError) -> bool:
    """Returns whether reasoning was refused since the conversation before it has changed."""
    return bool(_CHANGED_HISTORY.search(_complaint(error)[1]))


def is_account_stopped(body: Any) -> bool:
    """Returns whether an error says that the account can spend no more, whichever status it came with."""
    error = _error_in(body)
    if not isinstance(error, dict):
        return False
    details = error.get("details")
    codes = [error.get("code"), error.get("type"), details.get("error_code") if isinstance(details, dict) else None]
    has_code = any(_ACCOUNT_CODE.fullmatch(str(code)) for code in codes)
    return has_code or bool(_ACCOUNT_WORDS.match(str(error.get("message"))))


def _complaint(error: RequestError) -> tuple[Any, str]:
    """Returns the field that a refusal names, and the words of its message before any quotation of the request."""
    complaint = _error_in(error.body) or error.body
    if isinstance(complaint, dict):
        param = complaint.get("param")
        message = complaint.get("message")
    else:
        param = None
        message = complaint
    words = re.split(r"[{\n]", message)[0] if isinstance(message, str) else ""
    return param, words


def failure_in(status: int, headers: Mapping[str, str], body: Any, who: str) -> RequestError | None:
    """Returns the failure that a response reports, or None. A response with the status 200 can report one too.

    `body` is the response's JSON, or else its text. `who` names the model and its server in the error's detail.
    """
    wait = retry_after(headers) or _retry_delay(body)
    if status < 300:
        if choice := _first_choice(body):
            return _failure_in_choice(choice, body, who, wait)
        error = _error_in(body)
        if not error:
            return None
        status = _status_in(error)
    waits = ("retry-after" in headers or "retry-after-ms" in headers) and wait <= LONGEST_BACK_OFF
    kind = Kind.PERMANENT if is_account_stopped(body) else _kind_of(status, _text(body), waits=waits)
    return RequestError(f"{who} answered {status}: {_brief(body)}", kind, wait, body)


def _failure_in_choice(choice: dict[str, Any], body: Any, who: str, wait: float) -> RequestError | None:
    """Returns the failure with which a server broke its reply off, or None if the reply ended in order."""
    finish_reason = str(choice.get("finish_reason"))
    error = _error_in(choice) or _error_in(body)
    is_filtered = _FILTERED_FINISH.search(finish_reason)
    if not (error or is_filtered or _FAILED_FINISH.search(finish_reason)):
        return None
    kind = Kind.FILTERED if is_filtered else _kind_of(400, _text(error), waits=False)
    if kind not in (Kind.FILTERED, Kind.TOO_LONG):
        kind = Kind.OUTAGE
    return ended_early(who, finish_reason, kind, error, wait=wait)


def ended_early(who: str, finish_reason: str, kind: Kind, error: Any = None, *, wait: float = 0.0) -> RequestError:
    """Returns the failure of a reply that the server ended for this reason. `error` is any more that it has said."""
    detail = f"{who} ended its reply with '{finish_reason}'"
    if error:
        detail += f": {_brief(error)}"
    return RequestError(detail, kind, wait, error)


def _kind_of(status: int, text: str, *, waits: bool) -> Kind:
    """Classifies a failure by its status and text. `waits` says that a Retry-After asks for a bearable wait."""
    if status in (400, 422) and _BAD_SAMPLE.search(text):  # Groq checks the model's output, and quotes it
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
    delay = re.search(r'"retryDelay": "(\d{1,9}(?:\.\d+)?)s"', _text(_error_in(body)))
    return float(delay[1]) if delay else 0.0


def _first_choice(body: Any) -> dict[str, Any] | None:
    choices = body.get("choices") if isinstance(body, dict) else None
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else None


def _error_in(body: Any) -> Any:
    table = body[0] if isinstance(body, list) and body else body  # Gemini sends a list
    return table.get("error") if isinstance(table, dict) else None


def _status_in(error: Any) -> int:
    """Returns the HTTP status that an error stands for, when it came in a response with the status 200."""
    code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return 400 if any(known.search(_text(error)) for known in (_FILTERED, _TOO_LONG, _NO_MODEL)) else 502


def _text(body: Any) -> str:
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


def _brief(body: Any) -> str:
    return as_detail(_text(body))
