"""The operators' console. Its pages read through the API's own functions, and every change is a call to the API."""
