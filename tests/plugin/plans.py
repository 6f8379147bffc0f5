"""The counts in a program's plan, from CANTER_DUMP."""

import re


def count_work(text):
    """The operations and bytes of all steps, and of those that run in every trip of a loop. Each counts once."""
    total = in_loops = 0
    scopes = []  # For each open brace, whether its steps run in every trip of a loop.
    owners = {}  # By depth, the last step that has bodies, and how many of them have begun.
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("while ", "case ", "chain ")):
            owners[len(scopes)] = [line, 0]
        elif line == "{":
            owner, begun = owners[len(scopes)]
            owners[len(scopes)][1] += 1
            leaves = owner.startswith("case ") and "// while" in owner and begun == 0
            scopes.append(owner.startswith("while ") or (scopes[-1:] == [True] and not leaves))
        elif line == "}":
            scopes.pop()
        elif counts := re.match(r"copy of (\d+) bytes|kernel .* (\d+) operations, (\d+) bytes", line):
            work = sum(int(count) for count in counts.groups() if count)
            total += work
            in_loops += work if scopes[-1:] == [True] else 0
    return total, in_loops


class Plan:
    def __init__(self, folder):
        (text,) = (path.read_text() for path in folder.glob("*-lay-out-arena.txt"))
        text, _, once = text.partition("and once, before the first run\n")
        self.preparations = once.count("kernel ")
        lines = [line.split() for line in text.splitlines()]
        self.arena_bytes = int(lines[0][2])
        self.kernels = sum(line[:1] == ["kernel"] for line in lines)
        self.copied_bytes = sum(int(line[2]) for line in lines if line[:1] == ["copy"])
        self.work, self.work_in_loops = count_work(text)
        self.procedures = [path.stem.rsplit("_", 1)[0] for path in folder.glob("*.bin")]
        loops = "".join(path.read_text() for path in folder.glob("*.loops.txt"))
        self.schedules = set(re.findall(r"^schedule (\S+)", loops, re.MULTILINE))
        self.prepacked = len(re.findall(r"prepacked=1", loops))
        self.k_per_instruction = set(map(int, re.findall(r"k_per_instruction=(\d+)", loops)))
        self.code = {path.name for path in folder.glob("*.bin")}
        self.times = (folder / "times.txt").read_text()
