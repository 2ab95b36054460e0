"""The two backbones in PyTorch. Each gives the arrays that its twin in the package loads."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from afterword.models import model_files
from afterword.reader import backbones, windows

_RANK, _LAYERS, _HEADS = 32, 6, 12
_PARTS = ("attention.self.query", "attention.self.key", "attention.self.value")
_PARTS += ("attention.output.dense", "intermediate.dense", "output.dense")


class MiniLM(nn.Module):
    """The default encoder's own weights, which stay as they are, and a low-rank change to them."""

    width, rate, epochs = 384, 1e-3, 5

    def __init__(self) -> None:
        super().__init__()
        model, tokenizer = model_files.find(model_files.DEFAULT_MODEL)
        self.tokenize = backbones.tokenizing(tokenizer)
        graph, file = onnx.load(model).graph, model.read_bytes()
        stored = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
        self.fixed = {name: torch.tensor(one) for name, one in stored.items()}
        names = {one.name: one.input[1] for one in graph.node if one.op_type == "MatMulInteger"}
        self.matrices, self.offsets = [], []
        for part in (f"layer.{layer}.{part}" for layer in range(_LAYERS) for part in _PARTS):
            path = part.replace(".", "/").replace("layer/", "layer.")
            name = names[f"/encoder/{path}/MatMul_quant"].removesuffix("_quantized")
            self.matrices.append(self._dequantised(name))
            pair = (stored[f"{name}_quantized"], stored[f"{name}_scale"])
            self.offsets.append([file.index(one.tobytes()) for one in pair])
        sorts = ("word", "position", "token_type")
        self.tables = [self._dequantised(f"embeddings.{one}_embeddings.weight") for one in sorts]
        self.down = nn.ParameterList(
            torch.randn(len(one), _RANK) / len(one) ** 0.5 for one in self.matrices
        )
        self.up = nn.ParameterList(torch.zeros(_RANK, one.shape[1]) for one in self.matrices)

    def _dequantised(self, name: str) -> Tensor:
        values, zero, scale = (
            self.fixed[f"{name}_{one}"].float() for one in ("quantized", "zero_point", "scale")
        )
        return (values - zero) * scale

    def _normalised(self, rows: Tensor, name: str) -> Tensor:
        weight, bias = (self.fixed[f"{name}.LayerNorm.{one}"] for one in ("weight", "bias"))
        return functional.layer_norm(rows, (self.width,), weight, bias, 1e-12)

    def _times(self, rows: Tensor, layer: int, part: int) -> Tensor:
        at, bias = layer * len(_PARTS) + part, f"encoder.layer.{layer}.{_PARTS[part]}.bias"
        plain = torch.addmm(self.fixed[bias], rows, self.matrices[at])
        return plain.addmm_(rows @ self.down[at], self.up[at])

    def forward(self, ids: Tensor, is_framing: Tensor, is_there: Tensor) -> Tensor:
        words, positions, types = self.tables
        count, length = ids.shape
        rows = words[ids] + positions[:length] + types[(~is_framing).long()]
        rows = self._normalised(rows, "embeddings").view(-1, self.width)
        rows = functional.dropout(rows, 0.1, self.training)
        for layer in range(_LAYERS):
            query, key, value = (
                self._times(rows, layer, part).view(count, length, _HEADS, -1).transpose(1, 2)
                for part in range(3)
            )
            mask = is_there[:, None, None]
            seen = functional.scaled_dot_product_attention(query, key, value, mask)
            seen = self._times(seen.transpose(1, 2).reshape(-1, self.width), layer, 3)
            rows = self._normalised(rows + seen, f"encoder.layer.{layer}.attention.output")
            wide = functional.gelu(self._times(rows, layer, 4))
            rows = self._normalised(
                rows + self._times(wide, layer, 5), f"encoder.layer.{layer}.output"
            )
        return rows.view(count, length, self.width)

    def arrays(self) -> dict[str, Any]:
        found = {"offsets": np.array(self.offsets)}
        for name, each in (("down", self.down), ("up", self.up)):
            found |= {f"{name}{at}": one.detach().half().numpy() for at, one in enumerate(each)}
        return found


class Words(nn.Module):
    width, rate, epochs = 192, 4e-3, 5
    _SIZE, _LEAST_USES = 48, 3

    def __init__(self, texts: Iterable[str]) -> None:
        super().__init__()
        tokens = [
            one for text in texts for word in text.split() for one in backbones.spellings(word)
        ]
        stems = Counter(name for name, _ in tokens)
        uses = Counter(name if stems[name] >= self._LEAST_USES else end for name, end in tokens)
        self.names = [name for name, count in uses.most_common() if count >= self._LEAST_USES]
        for reserved in (backbones.UNKNOWN, windows.BEGIN, windows.BETWEEN, windows.NEW_LINE):
            self.names.insert(reserved, "")
        self.words = nn.Parameter(torch.randn(len(self.names), self._SIZE) * 0.05)
        self.layer = nn.Linear(7 * self._SIZE, self.width)
        self.tokenize = backbones.WordModel(self.arrays()).tokenize

    def forward(self, ids: Tensor, is_framing: Tensor, is_there: Tensor) -> Tensor:
        if self.training:
            ids = ids.masked_fill(torch.rand(ids.shape) < 0.1, backbones.UNKNOWN)
        own, length = functional.embedding(ids, self.words) * is_there[..., None], ids.shape[1]
        own = functional.dropout(own, 0.2, self.training)
        padded = functional.pad(own, (0, 0, 2, 1))
        seen = [padded[:, at : at + length] for at in range(4)]
        seen.append(own.cumsum(1) / torch.arange(1, length + 1)[:, None])
        for part in (is_framing, is_there & ~is_framing):
            seen.append(own.masked_fill(~part[..., None], -9).amax(1, True).expand_as(own))
        return self.layer(torch.cat(seen, -1)).relu()

    def arrays(self) -> dict[str, Any]:
        words = self.words.detach().numpy()
        step = np.abs(words).max() / 127
        return {
            "vocabulary": np.frombuffer("\n".join(self.names).encode(), np.uint8),
            "words": np.rint(words / step).astype(np.int8),
            "step": step,
            "layer": self.layer.weight.detach().numpy().T,
            "layer_bias": self.layer.bias.detach().numpy(),
        }
