from skytree.survey.cluster import progress


def test_a_batch_log_gets_a_line_a_minute_with_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    told = progress.Progress(quiet=False)
    with told.counting(100 * 10**6):
        for now[0] in range(1, 101):
            told.advance(10**6)
    assert capsys.readouterr().err == "61% of 100 Mpx done, 0:00:39 left\n"
