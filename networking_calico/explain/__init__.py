"""Why is this VM offline?"""
