"""Whether a projector suits its model, from the two headers."""

from collections.abc import Callable, Mapping

from llamastead.base.problems import Refused
from llamastead.formats import gguf

Head = Callable[[int], bytes]  # the first so many bytes of a file
Header = Mapping[str, gguf.Value]

# In these older kinds, projection_dim is the image encoder's own and says nothing of the model.
_OLDER = ("clip.has_llava_projector", "clip.has_minicpmv_projector", "clip.has_glm_projector")


def read_header(head: Head) -> Header:
    """Up to the model's width, which comes before its vocabulary. A projector's header is short."""
    count = 2**16
    while True:
        data = head(count)
        header: dict[str, gguf.Value] = {}
        try:
            for key, value in gguf.metadata(data):
                header[key] = value
                if _width(header):
                    break
            return header
        except gguf.Truncated:
            if len(data) < count or count >= gguf.MAX_HEADER:
                raise
            count *= 32


def check_pair(model_name: str, model: Header, projector_name: str, projector: Header) -> None:
    fix = 'Set "mmproj" to a projector that was made for this model, or remove it.'
    if model.get("general.architecture") == "clip":
        raise Refused(f"{model_name} is a projector, not a model.", 'Correct "model".')
    if (kind := projector.get("general.architecture", "clip")) != "clip":
        raise Refused(
            f"{projector_name} is not a projector: its architecture is {kind!r:.40}.", fix
        )
    if any(projector.get(key) for key in _OLDER):
        return
    gives = projector.get("clip.vision.projection_dim")
    if not gives and projector.get("clip.has_audio_encoder"):
        gives = projector.get("clip.audio.projection_dim")
    takes = _width(model)
    if isinstance(gives, int) and gives and takes and gives != takes:
        raise Refused(
            f"{projector_name} does not suit {model_name}: it gives embeddings of width {gives}, "
            f"and the model takes {takes}.",
            fix,
        )


def _width(header: Header) -> int | None:
    kind = header.get("general.architecture")
    width = header.get(f"{kind}.embedding_length")
    return width if isinstance(width, int) and kind != "clip" else None
