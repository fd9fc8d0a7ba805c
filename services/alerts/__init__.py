"""Sends alerts. `loops.py` runs in the dispatcher, and `destinations.py` hands a message to Apprise.

`markdown.py` writes it for the chats that would otherwise read users' text as markup.
"""
