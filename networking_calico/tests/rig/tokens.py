"""A filter for Neutron's pipeline, which stands in for the check of a token.

Without Keystone, Neutron takes every caller for an administrator. Here a request that names a
project gets its context from Neutron's own keystonecontext, out of the headers that
keystonemiddleware would have set.
"""

from neutron import auth


def filter_factory(_global_conf):
    def wrap(app):
        with_context = auth.NeutronKeystoneContext(app)

        def dispatch(environ, start_response):
            chosen = with_context if "HTTP_X_PROJECT_ID" in environ else app
            return chosen(environ, start_response)

        return dispatch

    return wrap
