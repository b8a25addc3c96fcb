"""Errors in OpenAI's shape."""

from typing import Any

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.headers = status, param, code, headers

    @property
    def kind(self) -> str:
        return _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")

    def to_json(self) -> dict[str, Any]:
        return {"error": {"message": str(self), "type": self.kind, "param": self.param, "code": self.code}}


def invalid(param: str, problem: str, code: str = "invalid_value") -> ApiError:
    return ApiError(400, f"{param} {problem}", param=param, code=code)


def unsupported(param: str, why: str) -> ApiError:
    return invalid(param, f"is not supported: {why}", "unsupported_parameter")


def no_model() -> ApiError:
    return ApiError(503, "No model is loaded. Choose one in Draftlight.", code="model_not_loaded")
