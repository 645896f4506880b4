import torch
from torch import nn

net = nn.Sequential(*(nn.Linear(16, 16) for _ in range(40)))
adam, x = torch.optim.AdamW(net.parameters(), lr=1e-4), torch.randn(64, 16)
for _ in range(5000):
    adam.zero_grad()
    (net(x) - x).square().mean().backward()
    adam.step()
