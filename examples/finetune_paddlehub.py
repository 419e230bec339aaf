"""Fine-tune a PaddleHub 1.x image module under a new head.

    python examples/finetune_paddlehub.py tests/data/paddlehub/resnet_mini/module tuned

The task is made up, so that nothing has to be downloaded: which colour channel is the brightest?
"""

import sys
from pathlib import Path

import paddle

import hubdesc

SIGNATURE = "feature_map"
CLASSES = 3


class Classifier(paddle.nn.Layer):
    def __init__(self, backbone: paddle.nn.Layer, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = paddle.nn.Linear(width, CLASSES)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.backbone(images, signature=SIGNATURE).flatten(1))


def batch(size: int, image_shape: tuple[int, ...]) -> tuple[paddle.Tensor, paddle.Tensor]:
    labels = paddle.randint(0, CLASSES, [size])
    tint = paddle.nn.functional.one_hot(labels, CLASSES).unsqueeze([2, 3])
    return paddle.randn([size, *image_shape]) + tint, labels


def fine_tune(source: str | Path, target: str | Path) -> tuple[Classifier, list[float]]:
    paddle.seed(0)
    module = hubdesc.load(source)
    signature = module.desc.signatures[SIGNATURE]
    model = Classifier(module.to_layer(), width=signature.outputs[0].shape[1])
    # The backbone keeps its author's frozen flags, multipliers, regularizers and clips.
    optimizer = hubdesc.make_optimizer(paddle.optimizer.Adam, model, learning_rate=0.02)

    model.train()
    losses = []
    for _ in range(40):
        images, labels = batch(16, signature.inputs[0].shape[1:])
        loss = paddle.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    model.eval()
    hubdesc.save(model, target, optimizer=optimizer)
    return model, losses


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    _, history = fine_tune(*sys.argv[1:])
    print(f"loss {history[0]:.3f} -> {history[-1]:.3f}; saved to {sys.argv[2]}")
