import torch
from torch import nn

lengths = torch.randint(4, 24, (2048,))
tokens = torch.randint(1, 500, (2048, 300)) * (torch.arange(300) < lengths[:, None])


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(500, 64), nn.Linear(64, 128)
        self.head = nn.Linear(128, 2)

    def forward(self, ids):
        real = (ids > 0)[..., None]
        return self.head((self.mix(self.embed(ids)).tanh() * real).sum(1) / real.sum(1))


net = Tagger()
sgd = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(50):
    for ids in tokens.split(64):
        sgd.zero_grad()
        nn.functional.cross_entropy(net(ids), ids[:, 0] % 2).backward()
        sgd.step()
