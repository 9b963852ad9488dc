"""Small PyTorch modules that keep state between calls."""

import torch


class Totals(torch.nn.Module):
    """tests/files/version_1.treadle holds this, so its weights and arithmetic must stay as they are."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.arange(48.0).reshape(6, 8).sin())
        self.register_buffer("total", torch.arange(8.0))

    def forward(self, ids):
        rows = torch.nn.functional.embedding(ids, self.weights)
        scores = torch.softmax(rows @ self.weights.T, -1)
        self.total.add_(rows.sum(0))
        return {"scores": scores, "total": self.total * 2}


class Assorted(torch.nn.Module):
    """Most kinds of node. tests/files/version_1_graph.treadle holds this, so it too must stay as it is."""

    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.arange(16 * 3 * 9.0).reshape(16, 3, 3, 3).cos() / 4)
        self.register_buffer("seen", torch.zeros(4, 32))

    def forward(self, x):
        maps = torch.nn.functional.conv2d(x, self.filters, padding=1).relu()
        heads = torch.cat([maps, maps.cumsum(2).tanh()], 1).permute(0, 3, 2, 1)
        mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        rows = torch.nn.functional.layer_norm(mixed, (32,)).amax((1, 2))
        self.seen[torch.arange(x.shape[0])] = rows + self.seen[1]
        return self.seen.logsumexp(1), (rows > 1).sum(1) + x.flatten(1).argmax(1)


class Cache(torch.nn.Module):
    """Attention over a cache that each call writes at its positions."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project = torch.nn.Linear(16, 48)
        self.register_buffer("keys", torch.zeros(1, 2, 24, 8))
        self.register_buffer("values", torch.zeros(1, 2, 24, 8))

    def forward(self, x, positions):
        q, k, v = self.project(x).view(1, -1, 3, 2, 8).permute(2, 0, 3, 1, 4)
        self.keys[:, :, positions] = k
        self.values.index_copy_(2, positions, v)
        seen = torch.arange(24) <= positions[:, None]
        return torch.nn.functional.scaled_dot_product_attention(q, self.keys, self.values, seen)

    @staticmethod
    def calls():
        torch.manual_seed(1)
        return [(torch.randn(b - a, 16), torch.arange(a, b)) for a, b in ((0, 5), (5, 6), (6, 7), (7, 20))]

    @staticmethod
    def shapes():
        count = torch.export.Dim("count", max=23)
        return {0: count}, {0: count}


class Shift(torch.nn.Module):
    """Each buffer takes what another held, and the old and new values are both returned."""

    def __init__(self):
        super().__init__()
        for i, name in enumerate("abc"):
            self.register_buffer(name, torch.full((4,), float(i)))

    def forward(self, x):
        old = self.c.clone()
        self.c.copy_(self.b)
        self.b.copy_(self.a)
        self.a[torch.tensor([1, 3])] = x[:2] + old[:2]
        return old, self.a.clone(), self.b + self.c
