"""A causal Transformer over ready-made embeddings, with a key/value cache for decoding."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_LARGE_PRODUCT = 5_000_000  # multiplications


class Linear(nn.Linear):
    """Large products on a CPU go to oneDNN: PyTorch's default, MKL, runs at half its speed on AMD's."""

    def forward(self, x: Tensor) -> Tensor:
        is_large = x.numel() * self.out_features >= _LARGE_PRODUCT
        is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if is_large and is_plain and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled:
            return super().forward(x.flatten(0, -2).to_mkldnn()).to_dense().unflatten(0, x.shape[:-1])
        return super().forward(x)


class Cache:
    """Keys and values of the positions seen so far, in memory that is set aside once."""

    def __init__(self, layers: int, shape: tuple[int, int, int, int], like: Tensor) -> None:
        self.memory = like.new_empty((layers, 2, *shape))  # shape: (batch, heads, capacity, head width)
        self.length = 0

    def repeat(self, copies: int) -> "Cache":
        """Each row `copies` times, so that many samples go on from a prefix that was read once."""
        layers, _, batch, heads, capacity, width = self.memory.shape
        wider = Cache(layers, (batch * copies, heads, capacity, width), self.memory)
        wider.length = self.length
        wider.memory[..., : self.length, :] = self.memory[..., : self.length, :].repeat_interleave(copies, 2)
        return wider


class Block(nn.Module):
    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            Linear(width, expansion * width),
            nn.GELU(),
            Linear(expansion * width, width),
        )

    def forward(self, x: Tensor, memory: Tensor | None, start: int, mask: Tensor | None, skip: int) -> Tensor:
        batch, length, _ = x.shape
        mixed = self.query_key_value(self.attention_norm(x)).view(batch, length, 3, self.heads, -1)
        query, key, value = mixed.permute(2, 0, 3, 1, 4)  # each (batch, heads, length, head width)
        if memory is not None:
            memory[0, :, :, start : start + length] = key
            memory[1, :, :, start : start + length] = value
            key, value = memory[..., : start + length, :]
        attended = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=mask is None and length > 1
        )
        x = x[:, skip:] + self.attention_out(attended.transpose(1, 2)[:, skip:].flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """Pre-norm blocks. The caller embeds its inputs, positions included."""

    def __init__(self, layers: int, width: int, heads: int, expansion: int = 4) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.blocks = nn.ModuleList(Block(width, heads, expansion) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def new_cache(self, batch: int, capacity: int) -> Cache:
        shape = (batch, self.heads, capacity, self.width // self.heads)
        return Cache(len(self.blocks), shape, self.norm.weight.detach())

    def forward(self, x: Tensor, cache: Cache | None = None, skip: int = 0) -> Tensor:
        """(batch, length, width) to the same, less the first `skip` positions, which are only read.

        With a cache, `x` follows the positions that it holds.
        """
        length = x.shape[1]
        start = cache.length if cache else 0
        mask = None
        if start and length > 1:  # PyTorch's own causal mask starts at the first key, not at `start`
            mask = torch.ones(length, start + length, dtype=torch.bool, device=x.device).tril(start)
        for layer, block in enumerate(self.blocks):
            memory = cache.memory[layer] if cache else None
            x = block(x, memory, start, mask, skip if block is self.blocks[-1] else 0)
        if cache:
            cache.length += length
        return self.norm(x)
