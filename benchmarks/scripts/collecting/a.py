import gc

import torch
from torch import nn

x, y = torch.randn(4096, 64), torch.randn(4096, 1)
net = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))
sgd = torch.optim.SGD(net.parameters(), lr=0.01)
for _ in range(50):
    for xb, yb in zip(x.split(256), y.split(256), strict=True):
        sgd.zero_grad()
        nn.functional.mse_loss(net(xb), yb).backward()
        sgd.step()
        gc.collect()
