"""What turns promise, checked at every write and every move of the clock of a QueuedCluster."""

from datetime import timedelta

from trainready.api.names import NAMESPACE
from trainready.api.units import seconds, share_of
from trainready.reconcile import actions


class TurnPromises:
    def __init__(self, cluster):
        self.cluster, self.held_since, self.most_held = cluster, {}, 0
        self.turns = []
        """Each hold that has ended, as its node, start and length."""
        cluster.guards.append(self.before)
        cluster.watchers.append(lambda _: self.look())
        tick = cluster.tick

        def watched(*arguments, **options):
            before = cluster.now
            going_on = tick(*arguments, **options)
            if cluster.now > before:
                self.time_has_passed()
            cluster._schedule()
            self.look()
            return going_on

        cluster.tick = watched

    def before(self, check, action):
        """Nothing is evicted: no pod of ours may preempt, and none is put on GPUs that a job has."""
        match action:
            case actions.PlaceTurnPod(pod, manifest, own_class):
                assert manifest["metadata"]["namespace"] == NAMESPACE
                assert own_class is None or own_class["preemptionPolicy"] == "Never"
                limits = manifest["spec"]["containers"][0]["resources"]["limits"]
                assert "nodeName" not in manifest["spec"] or "nvidia.com/gpu" not in limits
                tenant = self.cluster.tenants.get(pod.node)
                if tenant and pod.needs_nomination:
                    assert pod.priority == tenant.priority, "it would keep a job from preempting another"
            case actions.BindTest(_, node):
                assert node in self.cluster.held, f"{node} is not ours to bind to"
            case actions.DeleteTurnPod(pod, None) if pod.nominated and not pod.bound:
                kept = (one for one in self.cluster.turn_pods.values() if one.node == pod.node)
                woken = pod.node in self.cluster.workloads or any(one.bound and not one.ended for one in kept)
                assert woken, "the scheduler would not try the waiting pods again"

    def look(self):
        cluster, held = self.cluster, self.cluster.held
        for name in self.held_since.keys() - held:
            since = self.held_since.pop(name)
            if cluster.now > since:
                self.turns.append((name, since, cluster.now - since))
        self.held_since = dict.fromkeys(held, cluster.now) | self.held_since

    def time_has_passed(self):
        cluster, specs = self.cluster, [check.spec for check in self.cluster.checks.values()]
        self.most_held = max(self.most_held, len(self.held_since))
        if specs and not cluster.operator_is_dead:
            budget = max(
                share_of(spec.reserve.max_nodes, len(cluster.nodes), round_up=True) for spec in specs
            )
            assert len(self.held_since) <= budget, f"{sorted(self.held_since)} are held"
        timeout = timedelta(seconds=max((seconds(spec.reserve.timeout) for spec in specs), default=0))
        for name, since in self.held_since.items():
            assert cluster.now - since <= timeout, f"{name} has been held since {since}"
