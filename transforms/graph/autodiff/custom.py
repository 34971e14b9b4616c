"""The gradient through a rule of the user's."""

from lingraph.core.custom import Custom
from lingraph.core.errors import GradientError
from lingraph.core.values import Function, Step, Value
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Gradients, Term
from lingraph.transforms.graph.autodiff.sweep import Context, Sweep, joint
from lingraph.transforms.graph.dce import dce


def custom(sweep: Sweep, operation: Custom, step: Step, *gradients: Term | None) -> Gradients:
    """Applies a reverse rule, or the transpose of a forward rule."""
    operation.refuse_captured([*map(sweep.is_active, step.inputs)])
    arguments = operation.arguments(step.inputs)
    seeds = [g.value if g else _zeros(y) for g, y in zip(gradients, step.outputs, strict=True)]
    wanted = [i for i, x in enumerate(arguments) if sweep.is_active(x)]
    if operation.is_reverse:
        parts = operation.rule(*seeds, *operation.residuals(step.inputs))
        yield from ((Term(x), Term(part)) for x, part in zip(arguments, parts, strict=True))
    else:
        rule = _transposed(operation, wanted, [i for i, g in enumerate(gradients) if g], sweep.context)
        parts = rule(*(g.value for g in gradients if g), *operation.residuals(step.inputs))
        yield from ((Term(arguments[i]), Term(part)) for i, part in zip(wanted, parts, strict=True))


def _zeros(like: Value) -> Value:
    return full(like.shape, 0, like.dtype)


def _transposed(operation: Custom, wanted: list[int], seeded: list[int], context: Context) -> Function:
    """From the gradients of the `seeded` results and the residuals to the gradients of the `wanted` arguments.

    The gradient of a linear function is the same at every point, so it needs no tangents.
    """
    both, count = joint(operation.rule, wanted, seeded, context), operation.argument_count
    gradients = tuple(both.gradients[i] or _zeros(both.parameters[i]) for i in wanted)
    rule = dce(Function((*both.parameters[:count], *both.seeds.values(), *both.parameters[count:]), gradients))
    if any(rule.users[tangent] for tangent in rule.parameters[:count]):
        raise GradientError(
            f"the rule of {operation.origin} can't be run backwards, because it isn't plainly linear in its tangents: "
            "they may only be added, and multiplied or solved with other values. Use forward mode, or lg.custom_vjp"
        )
    return Function(rule.parameters[count:], rule.results)
