"""Shows a server pictures, which go through its projector and nothing else does."""

from llamastead.base.problems import Refused, quoted_lines
from llamastead.formats.pictures import PIXELS, names_only, plain_picture
from llamastead.planning.proof.answer import ANSWER_TOKENS, is_cut_off, is_gibberish, said_in
from llamastead.remote.api import Api

_SECONDS = 900
_FIX = (
    'Take the "mmproj" from the model\'s own repository. If memory ran out, or the card is at '
    'fault, add "no-mmproj-offload" to "args". If this model is not meant to name colours, give it '
    'a "known_answer" of its own.'
)


def check_images(api: Api, strictly: bool) -> list[str]:
    """Notes for the proof. Unless `strictly`, a model for a special job need only take them in."""
    # Two, since a model that sees nothing may still guess one.
    for colour, pixel in PIXELS.items():
        content = [
            {"type": "image_url", "image_url": {"url": plain_picture(pixel)}},
            {"type": "text", "text": "What color is this image? Answer in one word."},
        ]
        for tokens in ANSWER_TOKENS:
            values = {
                "messages": [{"role": "user", "content": content}],
                "temperature": 0,
                "max_tokens": tokens,
                "chat_template_kwargs": {"enable_thinking": False},
            }
            reply = api.ask("/v1/chat/completions", values, _SECONDS)
            if "exceeds the available context" in reply.text:
                raise Refused(
                    f"a picture does not fit into one request's context:{reply}",
                    'In "args", raise "ctx-size" or lower "parallel". Or remove "mmproj".',
                )
            said = said_in(reply.text)
            is_sound = reply.code == 200 and not is_gibberish(reply.text)
            is_right = is_sound and names_only(colour, said)
            if is_right or (is_sound and not strictly) or not is_cut_off(reply.text):
                break
        if is_sound and not (is_right or strictly):
            return ["It takes images, but does not name their colour, so what it sees is unproven."]
        if not is_right:
            quoted = quoted_lines([said]) if said else reply
            raise Refused(
                f"it was shown a {colour} picture, but did not name that colour:{quoted}", _FIX
            )
    return []
