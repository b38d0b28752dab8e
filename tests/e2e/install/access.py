"""Binds Muster's roles to users, and asks the API server what they may do."""


def bound(cluster, role, kind="ClusterRoleBinding", user=None, shown_by="list workloads.muster.dev"):
    """The user is cluster.name(role), unless another is given."""
    user = user or cluster.name(role)
    cluster.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": cluster.name(role)},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        }
    )
    view = cluster.acting_as(user)
    cluster.wait(lambda: may(view, shown_by), "the binding to take effect")
    return view


def may(view, action):
    """Asks the API server about "verb plural[.group][/subresource] [name]"."""
    verb, target, *name = action.split()
    target, _, subresource = target.partition("/")
    plural, _, group = target.partition(".")
    asked = {
        "verb": verb,
        "group": group,
        "resource": plural,
        "subresource": subresource,
        "name": "".join(name),
    }
    review = {"spec": {"resourceAttributes": {**asked, "namespace": view.namespace}}}
    answer = view.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return answer["status"]["allowed"]


def allowed(view, *actions):
    return [action for action in actions if may(view, action)]
