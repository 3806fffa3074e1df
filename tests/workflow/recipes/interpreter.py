"""What a recipe means, without a net: it counts what each interaction has been given and used."""

from collections import Counter


class Interpreter:
    """`events` maps a name to (ingredients, limit), and `steps` a name to its description."""

    def __init__(self, events, steps):
        self.events, self.steps = events, steps
        self.values, self.ids = {}, set()
        self.fired, self.provided, self.started = Counter(), Counter(), Counter()
        self.providable = {name for names, _ in events.values() for name in names}
        self.providable |= {
            n for s in steps.values() for given in s["fires"].values() for n in given
        }

    def sense(self, event, values, id=None):
        if id is not None and id in self.ids:
            return "ALREADY_RECEIVED"
        if self.fired[event] == self.events[event][1]:
            return "LIMIT_MET"
        self.ids.add(id)
        self.happen(event, values)
        return "ACCEPTED"

    def happen(self, event, values):
        self.fired[event] += 1
        self.provided.update(list(values))
        self.values.update(values)

    def start_all(self):
        """The firings that are now due, each with its arguments."""
        due = []
        for name, step in self.steps.items():
            waits_for = step["takes"] + [n for n in step["optional"] if n in self.providable]
            allowed = [self.provided[ingredient] for ingredient in waits_for]
            allowed += [sum(self.fired[event] for event in group) for group in step["requires"]]
            allowed += [step["max_count"]] * bool(step["max_count"])
            while self.started[name] < min(allowed):
                arguments = {ingredient: self.values[ingredient] for ingredient in waits_for}
                due.append((f"r.{name}[{self.started[name]}]", arguments))
                self.started[name] += 1
        return due
