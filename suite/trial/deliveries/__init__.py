"""For each kind of data: how a trial builds its loader, and which audits it runs."""
