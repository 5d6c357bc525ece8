# Compiles the C# that arrives in the first line of stdin, and hands over to it.
# This text is passed as -Command, so that no file and no execution policy is involved. Keep double quotes out.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
try {
    $request = [Console]::In.ReadLine() | ConvertFrom-Json
    Add-Type -TypeDefinition $request.source -IgnoreWarnings
    ($request.program -as [type])::Run([string[]]$request.arguments)
} catch {
    # Constrained language mode allows no method call here.
    'failed: ' + $_.FullyQualifiedErrorId + ': ' + $_.Exception.Message
    exit 1
}
