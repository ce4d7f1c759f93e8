"""A rule for import-linter, whose own rules cannot match a name by its first character."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """Only ``flowrecon.a`` may import ``flowrecon.a._b``."""

    def check(self, graph, verbose):
        trespasses = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            if any(part.startswith("_") for part in module.split(".")[2:])
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if importer.split(".")[:2] != module.split(".")[:2]
        ]
        return ContractCheck(kept=not trespasses, metadata={"imports": trespasses})

    def render_broken_contract(self, check):
        for line in check.metadata["imports"]:
            output.print_error(line)
