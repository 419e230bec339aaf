"""Live Paddle objects: Layers, Programs and optimizers. Importing this imports Paddle."""

from hubdesc.errors import PaddleMissingError

try:
    import paddle
except ImportError as error:
    raise PaddleMissingError(
        f"this needs PaddlePaddle 3, which cannot be imported: {error}",
        hint='Install paddlepaddle or paddlepaddle-gpu, or hubdesc\'s "paddle" extra.',
    ) from error

# A build from source is version 0.0.0.
if str(getattr(paddle, "__version__", "")).startswith(("1.", "2.")):
    raise PaddleMissingError(
        f"this needs PaddlePaddle 3, and {paddle.__version__} is installed",
        hint="Upgrade paddlepaddle or paddlepaddle-gpu. Reading, checking and converting files need neither.",
    )
