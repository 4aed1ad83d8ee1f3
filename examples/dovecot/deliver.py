"""Hands Dovecot messages by LMTP, as a mail server would: deliver.py USER SUBJECT [COUNT]"""

import smtplib
import sys
from email.message import EmailMessage

user, subject, *count = sys.argv[1:]
message = EmailMessage()
message["From"] = "Почта <post@example.com>"
message["To"] = user
message["Subject"] = subject
message.set_content("Delivered by LMTP.")

with smtplib.LMTP("127.0.0.1", 2424, local_hostname="localhost") as dovecot:
    for _ in range(int(count[0]) if count else 1):
        dovecot.send_message(message)
