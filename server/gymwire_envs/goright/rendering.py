"""A GoRight corridor as text and as a picture.

Both show only what the observation does, so an agent that learns from them faces the same problem.
"""

import math

from gymwire_envs import _canvas as paint
from gymwire_envs._dynamics import Array
from gymwire_envs.goright.rules import STATUSES, Corridor, Situation

_LAMP_AREA = (300, 44)


def text(corridor: Corridor, now: Situation, show_previous_status: bool) -> str:
    positions, prizes = range(corridor.first, corridor.last + 1), dict(corridor.prizes)
    previous = f" (previous {now.previous_status})" if show_previous_status else ""
    lines = [
        "".join(f"{prizes[position]:+g} " if position in prizes else "   " for position in positions),
        "".join("[@]" if position == now.position else "[ ]" for position in positions),
        "".join(f"{position:2} " for position in positions),
        "",
        f"position  {now.position}",
        f"status    {now.status}{previous}",
        f"lights    {' '.join(map(str, corridor.lamps(now.lights)))}",
    ]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def picture(title: str, corridor: Corridor, now: Situation, show_previous_status: bool) -> Array:
    positions, prizes = range(corridor.first, corridor.last + 1), dict(corridor.prizes)
    side = 68 if len(positions) <= 11 else 46
    canvas, middle = paint.Canvas(len(positions) * side + 52, 300), 126
    canvas.heading(title, "left pays 0, right pays -1 until a prize is lit")
    for index, position in enumerate(positions):
        x = 26 + (index + 0.5) * side
        fill = paint.PALE_BLUE if position == corridor.first else paint.FLOOR
        outline = paint.RULE
        if position in prizes:
            lit = position == now.position and now.lights == corridor.all_on
            fill = paint.AMBER if lit else paint.PALE_AMBER
            outline = paint.AMBER
            canvas.text((x, middle - side / 2 - 14), f"{prizes[position]:+g}", 19)
        canvas.box((x, middle), side - 4, side - 4, fill, outline, radius=6)
        canvas.text((x, middle + side / 2 + 13), str(position), 15, paint.GREY)
        if position == now.position:
            canvas.agent((x, middle), side / 4)
    left = 28
    if show_previous_status:
        _gauge(canvas, left, "previous status", now.previous_status, paint.GREY)
        left += 190
    _gauge(canvas, left, "status", now.status, paint.GREEN)
    _lamps(canvas, left + 210, corridor.lamps(now.lights))
    return canvas.pixels()


def _gauge(canvas: paint.Canvas, left: float, label: str, status: int, colour: str) -> None:
    canvas.text((left, 218), label, 16, paint.SLATE, align="l")
    for index, level in enumerate(STATUSES):
        centre = (left + 22 + 48 * index, 256)
        if level == status:
            fill, outline, ink = colour, colour, paint.WHITE
        else:
            fill, outline, ink = paint.FLOOR, paint.RULE, paint.GREY
        canvas.box(centre, width=44, height=36, fill=fill, outline=outline, radius=6)
        canvas.text(centre, str(level), 17, ink)


def _lamps(canvas: paint.Canvas, left: float, lamps: list[int]) -> None:
    canvas.text((left, 218), "prize lights", 16, paint.SLATE, align="l")
    width, height = _LAMP_AREA
    rows = max(1, round(math.sqrt(len(lamps) * height / width)))
    columns = math.ceil(len(lamps) / rows)
    pitch = min(width / columns, height / rows)
    for index, lamp in enumerate(lamps):
        row, column = divmod(index, columns)
        centre = (left + (column + 0.42) * pitch, 256 + (row - (rows - 1) / 2) * pitch)
        fill, outline = (paint.AMBER, paint.AMBER) if lamp else (paint.FLOOR, paint.RULE)
        canvas.disc(centre, 0.41 * pitch, fill, outline)
