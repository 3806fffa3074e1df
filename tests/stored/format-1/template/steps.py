def label(text, room):
    return f"{text} in {room}"
