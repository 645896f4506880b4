import torch
from torch import nn


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.head = nn.Embedding(200_000, 32), nn.Linear(32, 1)

    def forward(self, ids):
        return self.head(self.users(ids)).squeeze(1)


net = Ratings()
adam = torch.optim.Adam(net.parameters())
for _ in range(5000):
    ids = torch.randint(200_000, (128,))
    loss = (net(ids) - ids % 5).square().mean()
    adam.zero_grad()
    loss.backward()
    adam.step()
