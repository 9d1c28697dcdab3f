def find(tensor):
    return [{"boxes": [[0, 4, 16, 16]], "labels": ["thing"], "scores": [0.75]}] * len(tensor)
