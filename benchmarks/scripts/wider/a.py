import torch
from torch import nn

x, y = torch.randn(256, 100), torch.randn(256, 1)
net = nn.Sequential(nn.Linear(100, 1024), nn.ReLU(), nn.Linear(1024, 1))
adam = torch.optim.Adam(net.parameters())
for _ in range(300):
    adam.zero_grad()
    nn.functional.mse_loss(net(x), y).backward()
    adam.step()
