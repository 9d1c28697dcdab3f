"""Reading the bit fields of H.264 and HEVC headers."""


class Bits:
    """Reads fixed-width and Exp-Golomb numbers. Past the end it raises ValueError."""

    def __init__(self, escaped: bytes) -> None:
        data = escaped.replace(b"\x00\x00\x03", b"\x00\x00")
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def read(self, count: int) -> int:
        self._left -= count
        value = self._value >> self._left
        self._value &= (1 << self._left) - 1
        return value

    def golomb(self) -> int:
        return self.read(2 * (self._left - self._value.bit_length()) + 1) - 1

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -code // 2

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()
