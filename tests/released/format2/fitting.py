import torch


def loss(predictions, targets):
    return (predictions - targets).abs().mean((1, 2))


def optimiser(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.9)
