"""A model to offer to a user who has a picture."""

from collections.abc import Sequence

from draftlight.models.library.info import ModelInfo
from draftlight.models.library.inventory import local_models
from draftlight.models.library.needs import needs, suits
from draftlight.models.library.recommended import seeing_pair


def seeing_model(*, loaded: Sequence[ModelInfo] = ()) -> ModelInfo:
    """One on this disk that sees, or else one here that lacks only its mmproj file, or else the catalogue's.

    Of those here, the largest that suits this machine once the `loaded` models have gone. Uses no network.
    """
    here = [model for model in local_models() if model.ready and model.for_chat and (model.sees or model.mmproj)]
    here = [model for model in here if needs(model, loaded=loaded).memory.fits]

    def merit(model: ModelInfo) -> tuple[bool, bool, int]:
        is_fine = suits(model, None, loaded)
        return model.sees, is_fine, model.size if is_fine else -model.size

    return max(here, key=merit) if here else seeing_pair(loaded=loaded).target
