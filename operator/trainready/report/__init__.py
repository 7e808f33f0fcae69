"""What a check found, for people: on a terminal, as JSON, and as one HTML page.

`reading` and `gathering` talk to the API. `fleet` and `case` turn what they read into plain values, which are
the JSON output, and from which the terminal and the page are drawn, so that the three cannot disagree.
"""
