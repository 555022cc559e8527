"""One page that answers: which model is best, can that be trusted, and does it pass?"""
