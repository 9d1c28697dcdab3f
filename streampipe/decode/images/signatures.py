"""What a file's first bytes say about it as an image."""

HEAD_BYTES = 4096
JPEG_HEAD_BYTES = 1 << 17  # An MPO's index follows its EXIF data, which may take 64 kB.
_HEIC_BRANDS = (b"heic", b"heix", b"mif1")
_PNG, _JPEG, _JPEG_2000 = b"\x89PNG", b"\xff\xd8\xff", b"\0\0\0\x0cjP  "
_PHOTO_WITH_EXTRAS = (b"MPF\0", b"MotionPhoto", b"MicroVideo")


def _brands(head: bytes) -> bytes:
    return head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""


def _is_avif(head: bytes) -> bool:
    return b"avif" in _brands(head) or b"avis" in _brands(head)


def _is_webp(head: bytes) -> bool:
    return head[:4] + head[8:12] == b"RIFFWEBP"


def is_heic(head: bytes) -> bool:
    """AVIF may begin with the same general brand."""
    return _brands(head)[:4] in _HEIC_BRANDS and not _is_avif(head)


def is_tiff(head: bytes) -> bool:
    return head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def may_be_animated(head: bytes) -> bool:
    if head.startswith(_PNG):  # Its animation chunk comes before the picture's data.
        return b"acTL" in head or b"IDAT" not in head
    return b"avis" in _brands(head) or head.startswith(b"GIF8") or (_is_webp(head) and head[12:16] == b"VP8X")


def is_surely_image(head: bytes) -> bool:
    """A plain JPEG or PNG is not: it may be the first frame of a raw video."""
    if head.startswith(_JPEG):
        return any(mark in head for mark in _PHOTO_WITH_EXTRAS)
    if head.startswith(_PNG):
        return b"acTL" in head
    return is_tiff(head) or is_heic(head) or _is_avif(head) or _is_webp(head) or head.startswith(_JPEG_2000)
