"""How a checkpoint's frames were resized and cropped in training."""

from __future__ import annotations

from typing import Annotated, ClassVar, TypeAlias

from pydantic import BaseModel, Field

from tt_policy_nodes.errors import CheckpointError

Edge: TypeAlias = Annotated[int, Field(ge=16, le=2048)]


class ImageSettings(BaseModel):
    """Fields carry the names of `processor_config.json`."""

    IS_LEROBOTS: ClassVar[bool] = False  # without albumentations, LeRobot does other things under the same names

    use_albumentations: bool = False
    letter_box_transform: bool = False
    shortest_image_edge: Edge | None = 256
    crop_fraction: Annotated[float, Field(gt=0.1, le=1)] | None = 0.95
    image_target_size: tuple[Edge, Edge] | None = None
    image_crop_size: tuple[Edge, Edge] | None = None

    def check(self, origin: object) -> None:
        target, crop = self.image_target_size, self.image_crop_size
        needs_crop = not (self.use_albumentations or self.IS_LEROBOTS) or self.crop_fraction is None
        if (needs_crop and not (target and crop)) or (self.shortest_image_edge is None and not target):
            raise CheckpointError(
                f"{origin}: with these image settings image_target_size and image_crop_size must be set."
            )
        if needs_crop and target and crop and (crop[0] > target[0] or crop[1] > target[1]):
            raise CheckpointError(f"{origin}: image_crop_size {list(crop)} exceeds image_target_size {list(target)}.")
