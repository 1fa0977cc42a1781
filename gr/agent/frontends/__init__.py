"""The agent's front ends: a terminal prompt, a headless run and an editor protocol.

Each one only starts turns and shows their events.
"""
