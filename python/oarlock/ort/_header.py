"""What an ONNX file declares and a compiled program does not keep.

The numbers of fields are those of onnx.proto.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from oarlock.ort._types import NodeArg, Size, dtype_of
from oarlock.ort._wire import Message

MODEL_GRAPH = 7
GRAPH_INITIALIZER = 5
TENSOR_NAME = 8

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of_program(entries: Mapping[str, str]) -> ModelMetadata:
    """For a `.oar` file, which keeps the model's own fields among its custom ones."""
    custom = dict(entries)
    custom.pop("producer_version", None)
    has_version = custom.get("version", "").isdecimal()
    return ModelMetadata(
        producer_name=custom.pop("producer_name", ""),
        graph_name=custom.pop("graph_name", ""),
        domain=custom.pop("domain", ""),
        description=custom.pop("description", ""),
        graph_description="",
        version=int(custom.pop("version")) if has_version else _NO_VERSION,
        custom_metadata_map=custom,
    )


class Header:
    """Refers to the file's contents, so keep it only while a session opens."""

    def __init__(self, contents: memoryview) -> None:
        self.contents = contents
        self._model = Message(contents)
        self._graph = self._model.child(MODEL_GRAPH)

    def metadata(self) -> ModelMetadata:
        return ModelMetadata(
            producer_name=self._model.text(2),
            graph_name=self._graph.text(2),
            domain=self._model.text(4),
            description=self._model.text(6),
            graph_description=self._graph.text(10),
            version=self._model.integer(5, _NO_VERSION),
            custom_metadata_map=self._model.table(14),
        )

    def initializers(self) -> list[Message]:
        return self._graph.children(GRAPH_INITIALIZER)

    def overridable_initializers(self, required: Collection[str]) -> list[NodeArg]:
        # Before IR version 4 every initializer had to be listed as an input.
        if self._model.integer(1) < 4:
            return []
        return [
            NodeArg(name, dtype_of(tensor.integer(1)), [_size_of(dim) for dim in _dims(tensor)])
            for name, tensor in self._tensor_inputs()
            if name not in required and tensor.integer(1)
        ]

    def fixed_shapes(
        self, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
    ) -> dict[str, list[int]]:
        """The overrides of free dimensions, as `shapes=` takes them."""

        def fix(dim: Message) -> int:
            return by_name.get(dim.text(2), by_denotation.get(dim.text(3).lower(), -1))

        if not by_name and not by_denotation:
            return {}
        shapes = {name: list(map(fix, _dims(tensor))) for name, tensor in self._tensor_inputs()}
        return {name: sizes for name, sizes in shapes.items() if any(size != -1 for size in sizes)}

    def _tensor_inputs(self) -> list[tuple[str, Message]]:
        return [(value.text(1), value.child(2).child(1)) for value in self._graph.children(11)]


def _dims(tensor_type: Message) -> list[Message]:
    return tensor_type.child(2).children(1)


def _size_of(dim: Message) -> Size:
    return dim.integer(1) if dim.has(1) else dim.text(2) or None
