"""A round of the signaling game as text and as a picture."""

from gymwire_envs import _canvas as paint
from gymwire_envs._dynamics import Array
from gymwire_envs.signaling.dynamics import SILENCE


def text(vocab: int, hidden: int, received: int, guess: int) -> str:
    return (
        f"tokens    0 to {vocab - 1}\n"
        f"hidden    {hidden}\n"
        f"received  {_token(received)}\n"
        f"guess     {_token(guess)}\n"
        f"reward    {'-' if guess == SILENCE else int(guess == hidden)}\n"
    )


def picture(vocab: int, hidden: int, received: int, guess: int) -> Array:
    canvas, middle = paint.Canvas(820, 240), 135
    outcome = "" if guess == SILENCE else f", reward {int(guess == hidden)}"
    canvas.heading("Signaling game", f"vocabulary of {vocab}{outcome}")
    verdict = (paint.PALE_GREEN, paint.GREEN) if guess == hidden else (paint.PALE_RED, paint.RED)
    for x, label, token, colours in (
        (80, "hidden token", hidden, (paint.PALE_AMBER, paint.AMBER)),
        (410, "message", received, (paint.PALE_BLUE, paint.BLUE)),
        (740, "guess", guess, verdict),
    ):
        fill, outline = (paint.FLOOR, paint.RULE) if token == SILENCE else colours
        canvas.box((x, middle), 72, 72, fill, outline, radius=10, stroke=2)
        canvas.text((x, middle), _token(token), 32, fit=60)
        canvas.text((x, middle + 62), label, 16, paint.GREY)
    for x, name in ((245, "speaker"), (575, "listener")):
        canvas.disc((x, middle), 48, paint.BLUE)
        canvas.text((x, middle), name, 19, paint.WHITE)
    for start, token in ((125, hidden), (302, received), (455, received), (632, guess)):
        colour = paint.RULE if token == SILENCE else paint.SLATE
        canvas.arrow((start, middle), (start + 63, middle), colour, stroke=3)
    return canvas.pixels()


def _token(token: int) -> str:
    return "-" if token == SILENCE else str(token)
