"""An import-linter contract that lists what may be imported, where the built-in ones list what may not."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyImports(Contract):
    """`package` imports nothing but itself, the standard library and `allowed`."""

    package = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        own = {self.package} | graph.find_descendants(self.package)
        allowed = {*self.allowed, *sys.stdlib_module_names}
        strays = [
            f"{module} -> {imported}"
            for module in sorted(own)
            for imported in sorted(graph.find_modules_directly_imported_by(module) - own)
            if imported.partition(".")[0] not in allowed
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)
