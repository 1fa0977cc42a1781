"""Holds the storage, wire format and connection for messages between machines.

Each machine numbers its outgoing messages, and sends them in batches under a random "store id". The id tells
apart two databases that have used one host name. Messages to a session are confirmed by receipts.
"""
