"""The reference's functions in PyTorch."""

import torch
from torch import nn


class Named(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, T, q, dt):
        return self.layers(torch.cat([T, q.flatten(1), torch.zeros_like(T) + dt], dim=1))


class Graph(Named):
    def forward(self, T, q, dt, edges):
        source, target = edges[:, 0], edges[:, 1]
        gathered = torch.zeros_like(T).index_add(0, target, T[source] / 8)
        z = super().forward(T, q, dt) + torch.tanh(gathered) / 4
        return {"y": z[:, :6], "s": z[:, 6:], "flux": T[source] - T[target] / 2}


def module(w, width, sees, by_name, dtype):
    first, second = nn.Linear(8, 5, bias=False), nn.Linear(5, width)
    values = w["first"].T, w["second"].T[:width], w["bias"][:width]
    if sees == "halo":
        first, second = nn.Conv2d(8, 5, 3, padding=1, bias=False), nn.Conv2d(5, 7, 1)
        values = w["stencil"].transpose(3, 2, 0, 1), values[1][:, :, None, None], values[2]
    layers = nn.Sequential(first, nn.Tanh(), second).to(getattr(torch, dtype))
    for parameter, value in zip(layers.parameters(), values, strict=True):
        parameter.data.copy_(torch.tensor(value))
    return Graph(layers) if sees == "length" else Named(layers) if by_name else layers
