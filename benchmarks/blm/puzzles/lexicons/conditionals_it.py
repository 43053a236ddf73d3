"""Italian words for conditionals.

A frame lists people (a masculine and a feminine noun each), their conduct, what it earns them, and incidental phrases.
Every adjective has four forms, so that it shows number and gender.
"""

from . import frame

_PEOPLE = (
    "ragazzo ragazza, alunno alunna, allievo allieva, studente studentessa, maestro maestra, cuoco cuoca, "
    "impiegato impiegata, operaio operaia, commesso commessa, cameriere cameriera, infermiere infermiera, "
    "candidato candidata, segretario segretaria, attore attrice:f, scolaro scolara, ballerino ballerina"
)
_INCIDENTALS = (
    "indipendentemente dalle circostanze, durante le prove, nel corso dell'anno, a giudizio della commissione, "
    "secondo i testimoni, tenendo conto di tutto, in questo periodo, agli occhi del direttore, "
    "in più di un'occasione, fin dal primo giorno, come dicono in molti, nei momenti difficili"
)

FRAMES = (
    frame(
        _PEOPLE,
        "bravo, attento, onesto, preciso, educato, generoso, sincero, corretto, scrupoloso, coraggioso",
        "premiato, lodato, ammirato, apprezzato, stimato, ricompensato, ringraziato, elogiato, rispettato",
        _INCIDENTALS,
    ),
    frame(
        _PEOPLE,
        "pigro, distratto, scorretto, maleducato, sgarbato, disonesto, svogliato, impreciso, aggressivo",
        "rimproverato, punito, criticato, richiamato, sgridato, ammonito, allontanato, escluso, sospeso",
        _INCIDENTALS,
    ),
)
