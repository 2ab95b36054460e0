"""Reads the message inside an S/MIME signature that wraps it. The signature is not verified."""

_SIGNED_DATA = bytes.fromhex("2a864886f70d010702")
_OCTETS, _CONSTRUCTED = 0x04, 0x20

Node = tuple[int, "bytes | list[Node]"]


def _nodes(data: bytes, at: int, end: int) -> tuple[list[Node], int]:
    """BER values up to `end`, or up to the two zeros that close one of no stated length."""
    found: list[Node] = []
    while at < end and data[at : at + 2] != b"\0\0":
        tag, length, at = data[at], data[at + 1], at + 2
        if length == 0x80:
            inner, at = _nodes(data, at, end)
            found.append((tag, inner))
            continue
        if length > 0x80:
            length, at = int.from_bytes(data[at : at + length - 0x80]), at + length - 0x80
        is_nested = tag & _CONSTRUCTED
        found.append(
            (tag, _nodes(data, at, at + length)[0] if is_nested else data[at : at + length])
        )
        at += length
    return found, at + 2


def _child(node: Node, *places: int) -> Node:
    for place in places:
        if isinstance(node[1], bytes):
            raise IndexError(place)
        node = node[1][place]
    return node


def _octets(node: Node) -> bytes:
    tag, inner = node
    if isinstance(inner, bytes):
        return inner if tag == _OCTETS else b""
    return b"".join(map(_octets, inner))


def content(data: bytes) -> bytes | None:
    """None for one that is encrypted, or holds only certificates."""
    try:
        whole = _nodes(data, 0, len(data))[0][0]
        return _octets(_child(whole, 1, 0, 2, 1)) if _child(whole, 0)[1] == _SIGNED_DATA else None
    except (IndexError, RecursionError):
        return None
