import torch
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(8, 32), nn.Linear(32, 1)

    def forward(self, x):
        state = None
        for t in range(x.shape[1]):
            state = self.cell(x[:, t], state)
        return self.head(state[0])


net, x, y = Reader(), torch.randn(32, 60, 8), torch.randn(32, 1)
adam = torch.optim.Adam(net.parameters())
for _ in range(2000):
    adam.zero_grad()
    nn.functional.mse_loss(net(x), y).backward()
    adam.step()
