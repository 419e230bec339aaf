"""Live Paddle objects: Layers, Programs and optimizers. Importing this imports Paddle."""

from hubdesc.errors import PaddleMissingError

try:
    import paddle  # noqa: F401
except ImportError as error:
    raise PaddleMissingError(
        f"this needs PaddlePaddle 3, which cannot be imported: {error}",
        hint='Install paddlepaddle or paddlepaddle-gpu, or hubdesc\'s "paddle" extra.',
    ) from error
