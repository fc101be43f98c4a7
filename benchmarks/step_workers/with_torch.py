import torch
from torch.nn import functional

torch.set_num_threads(1)


def build(problem):
    def value(layers, x):
        for (weight, bias), stride in zip(layers, problem.strides, strict=False):
            x = functional.conv2d(x, weight, bias, stride).relu_()
        x = x.flatten(1)
        for weight, bias in layers[len(problem.strides) : -1]:
            x = torch.addmm(bias, x, weight).relu_()
        return torch.addmm(layers[-1][1], x, layers[-1][0])

    layers, target = (
        [[torch.tensor(array, requires_grad=learns) for array in pair] for pair in problem.layers]
        for learns in (True, False)
    )
    adam = torch.optim.Adam([x for pair in layers for x in pair], problem.rate, fused=True)

    def predict(obs):
        with torch.inference_mode():
            return value(layers, torch.from_numpy(obs)).numpy()

    def learn(batch):
        obs, action, reward, next_obs, terminal = map(torch.from_numpy, batch.values())
        goal = reward + (1.0 - terminal) * problem.gamma * value(target, next_obs).amax(1)
        loss = functional.mse_loss(value(layers, obs).gather(1, action.long()[:, None])[:, 0], goal)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.detach().numpy()

    return predict, learn
