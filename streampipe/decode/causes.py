"""Saying in plain words why a source could not be read, and never with its password."""

import errno
import ssl
from collections.abc import Callable

import av

from streampipe.errors import SourceError

WRONG_PASSWORD = "wrong password or user name (in a URL, write a % as %25)"
NO_SUCH_STREAM = "no such stream"


def describe(error: Exception) -> str:
    """Only the error's code is used: PyAV's own text holds the URL, password and all."""
    status = getattr(error, "code", None)  # of urllib's errors
    if status in (401, 403) or isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return WRONG_PASSWORD
    if status == 404 or isinstance(error, av.error.HTTPNotFoundError):
        return NO_SUCH_STREAM
    if status:
        return f"the server answered with status {status}"
    if isinstance(inner := getattr(error, "reason", None), OSError):
        return describe(inner)
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.partition(',')[0].lower()}); "
            "to accept it, give its Source tls_verify=False, or pass --no-tls-verify"
        )
    if isinstance(error, ssl.SSLError):
        return f"its TLS handshake failed ({str(error.reason).lower().replace('_', ' ')})"
    if isinstance(error, TimeoutError | av.error.ExitError) or getattr(error, "errno", None) == errno.ETIMEDOUT:
        return "timed out"
    text = str(getattr(error, "strerror", None) or type(error).__name__)
    return text[0].lower() + text[1:]


def explained[T](label: str, attempt: Callable[[], T], no_video: str = "not a video or an image") -> T:
    """Turn a failure to open something into an error that names it and the cause."""
    try:
        return attempt()
    except (av.error.InvalidDataError, EOFError):
        cause = no_video
    except (av.error.FFmpegError, OSError) as error:
        cause = describe(error)
    except UnicodeError:  # from looking its host up
        cause = "not a valid address"
    raise SourceError(f"{label}: {cause}")  # out here, so that the error has no context with a password in it
