"""A recorded reply, played slowly or step by step."""
