"""What a web address holds, going by the server's first answer."""

from collections.abc import Iterator
from typing import Any

from streampipe.decode.hls import HlsClient, is_playlist
from streampipe.decode.images.signatures import is_surely_image
from streampipe.decode.web import NotHttp, Transfer, WebClient, spooled
from streampipe.sources.pipes import readable

_SIGNATURE_BYTES = 32
_COMPARED_BYTES = 32 << 10


class Body:
    """A response without a length. We read it, as FFmpeg would not see it break off."""

    def __init__(self, client: WebClient, transfer: Transfer) -> None:
        self._client, self._transfer = client, transfer
        self._beginning = b""

    def chunks(self) -> Iterator[bytes]:
        try:
            while data := self._transfer.read(1 << 18):
                self._beginning += data[: _COMPARED_BYTES - len(self._beginning)]
                yield data
        finally:
            self._transfer.close()

    def was_finite(self) -> bool:
        """After its end: whether it is a recording, which the server finished and would now begin again.

        Finishing alone does not tell, as a relay does that when it loses its camera.
        """
        if not self._transfer.tells_its_end:
            return False
        try:
            again, rest = self._client.get(), self._beginning
            while rest and (data := again.read(len(rest))) and rest.startswith(data):
                rest = rest[len(data) :]
            again.close()
        except OSError:
            return False
        return not rest


def first_answer(client: WebClient) -> Transfer | None:
    """None from a server that only FFmpeg may understand."""
    try:
        return client.get()
    except NotHttp:
        return None


def contents_of(
    label: str,
    url: str,
    client: WebClient,
    transfer: Transfer | None,
    variant: int | None,
    resume_at: int | None = None,
) -> Any:
    """What ``VideoSource.open`` takes. It is the URL itself where FFmpeg should fetch it, so that it can seek."""
    if transfer is None:
        return url
    head = transfer.peek(_SIGNATURE_BYTES)
    if is_playlist(head):
        return HlsClient(client, transfer, variant, resume_at)
    if is_surely_image(head) or (head.startswith((b"\xff\xd8", b"\x89PNG")) and _is_one_image(transfer)):
        return spooled(transfer)
    if transfer.has_length:
        transfer.close()
        return url
    if not head or (head[4:8] == b"ftyp" and b"moov" not in transfer.peek(4096)):
        return readable(label, transfer)
    return Body(client, transfer)


def _is_one_image(transfer: Transfer) -> bool:
    return transfer.has_length or transfer.content_type in ("image/jpeg", "image/png")
